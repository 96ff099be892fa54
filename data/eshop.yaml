# "e-shop clothing 2008.csv".
defaults: [_published, _self_]
data:
  columns: {item: page 2 (clothing model)}
  expressions:
    time: make_date(year::INT, month::INT, day::INT)
