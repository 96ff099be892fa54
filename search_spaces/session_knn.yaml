defaults: [item_knn, _self_]
