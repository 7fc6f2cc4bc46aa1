# MATLAB's bicubic upsampling, the baseline of every table.
name: bicubic_x4
model_type: LFSRModel
scale: 4
num_gpu: auto

datasets:
  test:
    name: test scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/test.lmdb
    ang_res: 5

network_g:
  type: LFBicubic
  upscale: 4

val:
  save_img: false
  tiling: auto  # basiclfsr selects the published protocol
  self_ensemble: false
