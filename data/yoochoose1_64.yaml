defaults: [yoochoose, _self_]
data:
  train_share: 0.015625
