"""Per-view quality metrics of light fields, and their aggregation."""

from lfsr_plugin.metrics.psnr_ssim import (
    calculate_lf_epi_ssim,
    calculate_lf_psnr,
    calculate_lf_ssim,
    compute_psnr,
    score_views,
)

__all__ = [
    "calculate_lf_epi_ssim",
    "calculate_lf_psnr",
    "calculate_lf_ssim",
    "compute_psnr",
    "score_views",
]
