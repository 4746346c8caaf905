# An accurate model in seconds, for any data: rvsml run --config fast --data.train train.csv
model:
  class_path: RocketRVSML
folds: auto
