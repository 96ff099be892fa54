defaults: [_network, _self_]
