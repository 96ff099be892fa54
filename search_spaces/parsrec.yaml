defaults: [sasrec, _self_]
paper:
  model.event_residual: false
