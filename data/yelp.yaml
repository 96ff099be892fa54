# review.json, from 2019 on.
defaults: [_sequential, _self_]
data:
  where: date >= '2019-01-01'
