# train-item-views.csv, filtered and split as by Wu et al. (2019).
defaults: [_published, _self_]
data:
  columns: {user: ""}
  min_item_count: 5
  filter_on: all
  known_items_only: true
  split: last_days
  test_days: 7
