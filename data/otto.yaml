# train.jsonl, with the last week as test.
data:
  events: [clicks]
  split: last_days
  test_days: 7
