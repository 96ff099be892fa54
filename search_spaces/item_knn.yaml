space:
  model.neighbours: [50, 100, 200, 500]
  model.max_length: [1, 3, 5, 10]
  model.fade: {low: 0.3, high: 1.0}
