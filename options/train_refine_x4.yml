# The Shear-Attention refiner. The backbone, of any type, is loaded from pretrain_network_g.
name: refine_x4
model_type: LFSRModel
scale: 4
num_gpu: auto
manual_seed: 0

datasets:
  train:
    name: training scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/train.lmdb
    ang_res: 5
    gt_size: 128
    use_hflip: true
    use_rot: true
    reuse: 100  # how often each sample is repeated, with its cached candidates
    reuse_pool: 128
    batch_size_per_gpu: 4
    num_worker_per_gpu: 2
  val:
    name: test scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/test.lmdb
    ang_res: 5

network_g:
  type: ShearAttention
  disparities: [-1, -0.5, 0, 0.5, 1]

path:
  pretrain_network_g: experiments/samssr_x4/models/net_g_latest.pth

train:
  total_iter: 20000
  warmup_iter: 100
  optim_g:
    type: Muon
    lr: 0.01
    adam_lr: 3e-3
    momentum: 0.9
    weight_decay: 0.02
  scheduler:
    type: LinearDecayLR
  pixel_opt:
    type: L1Loss

val:
  val_freq: 5000
  save_img: false

logger:
  print_freq: 100
  save_checkpoint_freq: 5000
  use_tb_logger: true
