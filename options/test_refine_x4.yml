# The checkpoint holds the first stage and says what it is.
# Until there is a run named like refine_x4, it scores the bundled samssr_l_refined_x4.
name: refine_x4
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
  type: ShearAttention

path:
  pretrain_network_g: experiments/refine_x4/models/net_g_latest.pth

val:
  save_img: true
  tiling: auto  # basiclfsr gives the published protocol
  self_ensemble: false
