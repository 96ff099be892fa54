# ratings.dat of MovieLens-1M, or ratings.csv of the later releases.
defaults: [_sequential, _self_]
data:
  header: [user, item, rating, time]
