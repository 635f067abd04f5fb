"""Who was right: report, labels, gate and calibration."""
