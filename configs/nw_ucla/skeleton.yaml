# Four skeleton encoders: on poses or on motion alone, each as filmed or turned to the front.
model:
  class_path: EnsembleRVSML
  init_args:
    weights: [1, 1, 1, 1]
    k: 3
    members:
      - class_path: TemporalRVSML
        init_args:
          encoder:
            class_path: SkeletonEncoder
            init_args:
              skeleton: kinect_v1
              inputs: [joints, bones, motion]
          augmentation: &augmentation
            fit_to_data: false
            rotation: 45
            mirror: [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 16, 17, 18, 19, 12, 13, 14, 15]
          push: 1
      - class_path: TemporalRVSML
        init_args:
          encoder:
            class_path: SkeletonEncoder
            init_args:
              skeleton: kinect_v1
              inputs: [joints, bones, motion]
              across: [[4, 8], [12, 16]]
          augmentation: *augmentation
          push: 1
      - class_path: TemporalRVSML
        init_args:
          encoder:
            class_path: SkeletonEncoder
            init_args:
              skeleton: kinect_v1
              inputs: [motion]
          augmentation: *augmentation
          push: 1
      - class_path: TemporalRVSML
        init_args:
          encoder:
            class_path: SkeletonEncoder
            init_args:
              skeleton: kinect_v1
              inputs: [motion]
              across: [[4, 8], [12, 16]]
          augmentation: *augmentation
          push: 1
data:
  init_args:
    batch_size: 16
trainer:
  max_epochs: 50
