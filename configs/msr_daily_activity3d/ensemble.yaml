# The ensemble on smoothed joints, velocities and bones, with Kernelized-COV in place of plain DTW.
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
            rotation: 15
            offset: 0.5
            mirror: [0, 1, 2, 3, 8, 9, 10, 11, 4, 5, 6, 7, 16, 17, 18, 19, 12, 13, 14, 15]
      - class_path: RocketRVSML
      - class_path: KernelizedCOV
        init_args:
          normalize_each: true
          penalty: 1.0e+7
data:
  init_args:
    features: [joints, velocity, bones]
    origin: first_hip
    smoothing: 2
