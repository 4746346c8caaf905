# Table 14: IndRNN on skeletons encoded by deep RVSML with DTW.
# For cross-view, add --data.protocol cross_view --model.dropout 0.1.
model:
  class_path: IndRNN
  init_args:
    rvsml:
      class_path: DeepRVSML
      init_args:
        measure:
          class_path: DTW
        frame_fraction: 0.25
    rvsml_epochs: 10
    width: 512
    depth: 6
    length: 20
    dropout: 0.25
    lr: 0.0002
data:
  init_args:
    protocol: cross_subject
    origin: camera
    rotate: false
    batch_size: 128
trainer:
  max_epochs: 100
plain: false
