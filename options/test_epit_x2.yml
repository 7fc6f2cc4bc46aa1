# pretrain_network_g may also be a published EPIT checkpoint (see docs/networks.md).
name: epit_x2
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
  type: EPIT
  upscale: 2
  num_feat: 64
  num_block: 5

path:
  pretrain_network_g: experiments/epit_x2/models/net_g_latest.pth

val:
  save_img: true
  tiling: auto  # basiclfsr selects the published protocol
  self_ensemble: false
