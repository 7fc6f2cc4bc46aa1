# pretrain_network_g may also be BasicLFSR's published EDSR checkpoint.
name: edsr_l_x4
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
  type: LumaEDSR
  upscale: 4
  num_feat: 256
  num_block: 32

path:
  pretrain_network_g: experiments/edsr_l_x4/models/net_g_latest.pth

val:
  save_img: true
  tiling: auto  # basiclfsr selects the published protocol
  self_ensemble: false
