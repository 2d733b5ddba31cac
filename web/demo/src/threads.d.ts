import 'tokmill';

declare module 'tokmill' {
  interface Model {
    threads: number;
  }
  interface LoadOptions {
    threads?: number;
  }
}
