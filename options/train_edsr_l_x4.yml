# The EDSR of light-field papers' tables (38.9M parameters at x4, 38.6M at x2), on the luma of
# each view independently, with the data and schedule of SAMSSR-l.
name: edsr_l_x4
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
    batch_size_per_gpu: 4
    num_worker_per_gpu: 2
  val:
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
  pretrain_network_g: ~

train:
  total_iter: 130000
  optim_g:
    type: Adam
    lr: 2e-4
    betas: [0.9, 0.999]
  scheduler:
    type: MultiStepLR
    milestones: [40000, 80000, 120000]
    gamma: 0.5
  pixel_opt:
    type: L1Loss

val:
  val_freq: 5000
  save_img: false

logger:
  print_freq: 100
  save_checkpoint_freq: 5000
  use_tb_logger: true
