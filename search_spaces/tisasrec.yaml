defaults: [sasrec, _self_]
space:
  model.intervals: [16, 64, 256]
