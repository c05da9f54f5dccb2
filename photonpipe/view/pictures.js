// Photons as a picture of the sensor or a part of it, with the region of interest and the bad pixels on top.

import { colour, sheet } from "./charts.js";

const MAX_CELLS = 256;
const TINTS = [[255, 0, 0], [0, 255, 0], [0, 0, 255]];
const GREY = [228, 240, 255];

function integers(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Uint32Array(bytes.buffer);
}

export class Picture {
  constructor(canvas, scene, [top, left, height, width]) {
    Object.assign(this, { canvas, scene, top, left, height, width, channels: scene.shape[2] });
    // A sensor with more pixels than the canvas is binned, so that no photon falls between two of the screen's.
    this.bin = Math.ceil(Math.max(this.height, this.width) / MAX_CELLS);
    this.cells = new OffscreenCanvas(Math.ceil(this.width / this.bin), Math.ceil(this.height / this.bin));
    this.planes = this.channels === 3 ? 3 : 1;
    this.counts = new Float32Array(this.cells.width * this.cells.height * this.planes);
    this.isBad = new Set(integers(scene.bad_pixels));
    this.badPlaces = [...this.isBad].map((pixel) => this.place(pixel)).filter(Boolean);
  }

  // The pixel's row and column in the picture, if it is in it.
  place(pixel) {
    const [site, sensorWidth] = [Math.floor(pixel / this.channels), this.scene.shape[1]];
    const [row, column] = [Math.floor(site / sensorWidth) - this.top, (site % sensorWidth) - this.left];
    return row >= 0 && row < this.height && column >= 0 && column < this.width ? [row, column] : null;
  }

  fade(factor) {
    for (let i = 0; i < this.counts.length; i++) this.counts[i] *= factor;
  }

  add(photons) {
    const counts = photons.counts && integers(photons.counts);
    integers(photons.pixels).forEach((pixel, event) => {
      const place = this.place(pixel);
      if (!place || this.isBad.has(pixel)) return;
      const [row, column] = place;
      const cell = Math.floor(row / this.bin) * this.cells.width + Math.floor(column / this.bin);
      this.counts[cell * this.planes + (pixel % this.planes)] += counts ? counts[event] : 1;
    });
  }

  // White is just short of the brightest cells, so that a few hot pixels do not dim the rest.
  white() {
    const stride = (this.counts.length >> 12) | 1;
    const lit = this.counts.filter((count, i) => i % stride === 0 && count > 0).sort();
    return Math.max(lit[Math.floor(lit.length * 0.996)] ?? 0, 2);
  }

  draw() {
    const { cells, counts, planes } = this;
    const [image, white] = [new ImageData(cells.width, cells.height), this.white()];
    for (let i = 0; i < counts.length; i++) {
      const [at, level] = [4 * Math.floor(i / planes), Math.min(counts[i] / white, 1) ** 0.8];
      const tint = planes === 1 ? GREY : TINTS[i % 3];
      for (let channel = 0; channel < 3; channel++) image.data[at + channel] += level * tint[channel];
      image.data[at + 3] = 255;
    }
    cells.getContext("2d").putImageData(image, 0, 0);

    const { pen, width, height } = sheet(this.canvas);
    const scale = Math.min(width / this.width, height / this.height);
    pen.translate((width - scale * this.width) / 2, (height - scale * this.height) / 2);
    pen.imageSmoothingEnabled = false;
    pen.drawImage(cells, 0, 0, cells.width * this.bin * scale, cells.height * this.bin * scale);

    // Thousands of bad pixels on a large sensor must not hide the scene.
    Object.assign(pen, { fillStyle: colour("bad"), globalAlpha: scale < 4 ? 0.35 : 0.8 });
    const side = Math.max(scale, 1);
    for (const [row, column] of this.badPlaces) pen.fillRect(column * scale, row * scale, side, side);
    pen.translate(-this.left * scale, -this.top * scale);
    const [top, left, rows, columns] = this.scene.roi.map((pixels) => pixels * scale);
    Object.assign(pen, { strokeStyle: colour("threshold"), globalAlpha: 0.9 });
    pen.strokeRect(left + 0.5, top + 0.5, columns - 1, rows - 1);
  }
}
