# user_log_format1.csv of IJCAI-15. Its time is a month and day (MMDD), so a session is one user's day.
defaults: [_published, _self_]
data:
  expressions:
    session: user_id || '-' || time_stamp
    time: strptime('2014' || lpad(time_stamp, 4, '0'), '%Y%m%d')
  min_item_count: 5
  filter_on: all
