# train.jsonl, with the last week as test.
defaults: [_published, _self_]
data:
  events: [clicks]
  split: last_days
  test_days: 7
