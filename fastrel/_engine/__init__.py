"""What every analysis shares: devices, tiles, resampling, the jackknife and intervals."""
