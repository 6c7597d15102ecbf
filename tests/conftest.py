"""Settings for all tests."""

import jax

jax.config.update("jax_num_cpu_devices", 8)  # before JAX starts, so that tests can shard
