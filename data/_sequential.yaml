# The protocol of the sequential papers: 5-core, one sequence per user, leave-one-out, seen items excluded.
defaults: [_published, _self_]
data:
  sessions: user
  split: leave_one_out
  min_item_count: 5
  min_session_length: 5
  filter_on: core
eval:
  exclude_seen: true
