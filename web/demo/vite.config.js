// For scripts/demo, which only serves what has been built. The headers let the page use threads.
export default {
  appType: 'mpa',
  preview: { headers: { 'Cross-Origin-Opener-Policy': 'same-origin', 'Cross-Origin-Embedder-Policy': 'require-corp' } },
};
