# One skeleton encoder, in a quarter of the time of nw_ucla/skeleton.
model:
  class_path: TemporalRVSML
  init_args:
    encoder:
      class_path: SkeletonEncoder
      init_args:
        skeleton: kinect_v1
    augmentation:
      fit_to_data: false
      rotation: 45
      mirror: [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 16, 17, 18, 19, 12, 13, 14, 15]
    push: 1
data:
  init_args:
    batch_size: 16
trainer:
  max_epochs: 50
