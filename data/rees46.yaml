# The monthly event files of a REES46 shop.
defaults: [_published, _self_]
data:
  events: [view]
  where: user_session <> ''
