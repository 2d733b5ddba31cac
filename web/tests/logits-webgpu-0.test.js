import { testHalfOnWebGpu } from './support/logits.js';

testHalfOnWebGpu(0);
