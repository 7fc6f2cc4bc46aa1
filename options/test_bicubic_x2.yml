# MATLAB's bicubic upsampling, the baseline of every table.
name: bicubic_x2
model_type: LFSRModel
scale: 2
num_gpu: auto

datasets:
  test:
    name: test scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/test.lmdb
    ang_res: 5

network_g:
  type: LFBicubic
  upscale: 2

val:
  save_img: false
  tiling: auto  # basiclfsr selects the published protocol
  self_ensemble: false
