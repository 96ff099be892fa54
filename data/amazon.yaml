# A category's review file, such as reviews_Beauty_5.json.gz.
defaults: [_sequential, _self_]
