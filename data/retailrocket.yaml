# events.csv: views, cut into sessions by idle time, with SR-IAN's filters and 8:1:1 split.
defaults: [_published, _self_]
data:
  events: [view]
  min_item_count: 5
  filter_on: all
