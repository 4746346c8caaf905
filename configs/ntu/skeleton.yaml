# The skeleton encoder, widened for a GPU. For NTU-120, add --data NTU120.
model:
  class_path: TemporalRVSML
  init_args:
    encoder:
      class_path: SkeletonEncoder
      init_args:
        skeleton: kinect_v2
        bodies: 2
        width: 256
        depth: 4
    augmentation:
      fit_to_data: false
      rotation: 20
      mirror: [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 16, 17, 18, 19, 12, 13, 14, 15, 20, 23, 24, 21, 22]
    push: 1
data:
  init_args:
    batch_size: 64
trainer:
  max_epochs: 60
plain: false
