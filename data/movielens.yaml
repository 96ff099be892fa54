# ratings.dat of MovieLens-1M. Its separator is "::", so every other column is empty.
defaults: [_sequential, _self_]
data:
  separator: ":"
  header: [user, "", item, "", rating, "", time]
