defaults: [sasrec, _self_]
space:
  model.interest_k: [3, 5, 10, 20]
