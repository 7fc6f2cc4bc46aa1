# DistgASR as its authors train it: 64x64 patches, batch 4, 70 epochs, lr halved every 15.
# An epoch is taken as 16,000 patches, so 4,000 steps: 20 HCInew scenes at a stride of 16.
name: distgasr_2x2_7x7
model_type: LFSRModel
scale: 1
num_gpu: auto
manual_seed: 0

datasets:
  train:
    name: training scenes
    type: LFPairedImageDataset
    dataroot_gt: datasets/train.lmdb
    input_ang_res: 2
    ang_res: 7
    gt_size: 64
    use_hflip: true
    use_rot: true
    batch_size_per_gpu: 4
    num_worker_per_gpu: 2
  val:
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
  pretrain_network_g: ~

train:
  total_iter: 280000
  optim_g:
    type: Adam
    lr: 2e-4
    betas: [0.9, 0.999]
  scheduler:
    type: MultiStepLR
    milestones: [60000, 120000, 180000, 240000]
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
