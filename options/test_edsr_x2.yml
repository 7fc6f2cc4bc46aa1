# pretrain_network_g may also be BasicSR's published EDSR-M checkpoint.
name: edsr_x2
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
  type: PerView
  network:
    type: EDSR
    num_in_ch: 3
    num_out_ch: 3
    num_feat: 64
    num_block: 16
    upscale: 2

path:
  pretrain_network_g: experiments/edsr_x2/models/net_g_latest.pth

val:
  save_img: true
  tiling: auto  # basiclfsr selects the published protocol
  self_ensemble: false
