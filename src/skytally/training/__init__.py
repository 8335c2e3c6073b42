"""Training the built-in network, and the architectures of Ultralytics and MMDetection."""
