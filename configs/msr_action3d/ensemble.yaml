# The ensemble on smoothed joints, velocities and bones. Its network sees them turned and moved.
model:
  class_path: EnsembleRVSML
  init_args:
    members:
      - class_path: TemporalRVSML
        init_args:
          encoder:
            class_path: PyramidEncoder
          push: 1
          augmentation:
            fit_to_data: false
            rotation: 20
            offset: 1.0
            scale: 0.2
      - class_path: RocketRVSML
      - class_path: PlainDistance
        init_args:
          normalize: rescale
data:
  init_args:
    features: [joints, velocity, bones]
    origin: hip
    smoothing: 1.5
