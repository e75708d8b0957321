// Bars or a line, with a label for each point.

export interface Point {
  label: string;
  value: number;
  /** Its place on a scale, along which the points then lie in order. Without one they are evenly spaced. */
  at?: number;
}

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [900, 280, 64, 12, 28];
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

/** Round values that span the points and zero. */
function ticksOf(values: number[]): number[] {
  const [least, most] = [Math.min(0, ...values), Math.max(0, ...values)];
  const rough = most / 4 - least / 4 || 1;
  const power = 10 ** Math.floor(Math.log10(rough));
  const round = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const step = values.every(Number.isInteger) ? Math.max(1, round) : round;
  const [first, last] = [Math.floor(least / step), Math.ceil(most / step)];
  return Array.from({ length: Math.max(2, last - first + 1) }, (_, index) => (first + index) * step);
}

/** A value that is not finite leaves a gap. */
export function Plot({ title, points, kind }: { title: string; points: Point[]; kind: "bars" | "line" }) {
  const ticks = ticksOf(points.map((point) => point.value).filter(Number.isFinite));
  const [low = 0, high = 1] = [ticks[0], ticks.at(-1)];
  const band = (WIDTH - LEFT) / points.length;
  const place = (index: number) => points[index]?.at ?? index;
  const span = place(points.length - 1) - place(0);
  const x = (index: number) => LEFT + band / 2 + (span && (place(index) - place(0)) / span) * (WIDTH - LEFT - band);
  const y = (value: number) => TOP + ((high - value) / (high - low)) * (HEIGHT - TOP - BOTTOM);
  const longest = Math.min(20, Math.max(...points.map((point) => point.label.length)));
  let free = 0;
  const hasRoom = points.map((_, index) => {
    const fits = x(index) >= free;
    if (fits) free = x(index) + longest * 7 + 10;
    return fits;
  });
  const bar = Math.min(64, band * 0.8);
  const segment = ({ value }: Point, index: number) =>
    Number.isFinite(value) ? `${Number.isFinite(points[index - 1]?.value) ? "L" : "M"}${x(index)} ${y(value)}h0` : "";
  return (
    <svg class="plot" viewBox={`0 0 ${WIDTH + 40} ${HEIGHT}`} role="img" aria-label={title}>
      {ticks.map((tick) => (
        <g key={tick}>
          <line x1={LEFT} x2={WIDTH} y1={y(tick)} y2={y(tick)} />
          <text x={LEFT - 8} y={y(tick) + 4} text-anchor="end">
            {short.format(tick)}
          </text>
        </g>
      ))}
      {kind === "line" && <path d={points.map(segment).join("")} />}
      {points.map(({ label, value }, index) => (
        <g key={index}>
          {kind === "bars" && Number.isFinite(value) && (
            <rect x={x(index) - bar / 2} width={bar} y={y(Math.max(0, value))} height={Math.abs(y(value) - y(0))}>
              <title>{`${label}: ${value}`}</title>
            </rect>
          )}
          {hasRoom[index] && (
            <text x={x(index)} y={HEIGHT - 8} text-anchor="middle">
              {label.length > longest ? `${label.slice(0, longest - 1)}…` : label}
            </text>
          )}
        </g>
      ))}
    </svg>
  );
}
