# pretrain_network_g may also be a published DistgASR checkpoint (see docs/networks.md).
name: distgasr_2x2_7x7
model_type: LFSRModel
scale: 1
num_gpu: auto

datasets:
  test:
    name: test scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/test.lmdb
    input_ang_res: 2
    ang_res: 7

network_g:
  type: DistgASR
  input_ang_res: 2
  ang_res: 7
  num_feat: 64
  num_group: 4
  num_block: 4

path:
  pretrain_network_g: experiments/distgasr_2x2_7x7/models/net_g_latest.pth

val:
  save_img: true
  tiling: auto
  self_ensemble: false
