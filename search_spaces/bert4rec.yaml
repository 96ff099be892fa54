defaults: [sasrec, _self_]
default:
  model.layers: 2 # with one, the mask would be the only position that attends
