# Finds events in continuous recordings: rvsml run --config stream --data.train DIR --data.test DIR
model:
  class_path: StreamRVSML
data:
  class_path: StreamDataModule
