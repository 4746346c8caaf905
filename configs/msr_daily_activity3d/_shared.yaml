# Every recipe for MSR Daily Activity3D starts from these settings.
data:
  class_path: lightning_rvsml.data.MSRDailyActivity3D
  init_args:
    features: [joints, velocity, acceleration]
    val_fraction: 0
