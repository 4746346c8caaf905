# The most accurate model, for any data: rvsml run --config best --data.train train.csv
model:
  class_path: EnsembleRVSML
