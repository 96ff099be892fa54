# yoochoose-clicks.dat, with the last day as test.
defaults: [_published, _self_]
data:
  header: [session, time, item, category]
  min_item_count: 5
  filter_on: all
  known_items_only: true
  split: last_days
