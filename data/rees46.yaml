# The monthly event files of a REES46 shop.
data:
  events: [view]
  where: user_session <> ''
