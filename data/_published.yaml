# Papers take a log's rows as they come, and keep sessions whole.
data:
  ties: rows
  duplicates: keep
  max_session_length: null
  split_by: sessions
  check_times: false
  guests: []
