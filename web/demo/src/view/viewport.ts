// Safari lays its keyboard over the page, and ignores `interactive-widget`. So the page follows the visual viewport.

export function fitViewport(): void {
  const viewport = window.visualViewport;
  if (!viewport) return;
  const { style } = document.documentElement;
  const fit = (): void => {
    // A pinch also shrinks the viewport, and must not change the layout.
    const isZoomed = viewport.scale > 1.01;
    style.setProperty('--viewport-height', isZoomed ? null : `${viewport.height}px`);
    style.setProperty('--viewport-top', isZoomed ? null : `${viewport.offsetTop}px`);
  };
  viewport.addEventListener('resize', fit);
  viewport.addEventListener('scroll', fit);
}
