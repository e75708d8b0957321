//! Places on the globe as unit vectors, in which neither the antimeridian nor a pole is special.

use std::ops::{Add, Mul, Sub};

use super::Coordinate;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Vector(pub [f64; 3]);

impl Vector {
    pub const NORTH: Self = Self([0.0, 0.0, 1.0]);

    /// All the spellings of one place give the same bits.
    pub fn of([longitude, latitude, ..]: &Coordinate) -> Self {
        if latitude.abs() == 90.0 {
            return Self::NORTH * latitude.signum();
        }
        let (x, y) = ((if *longitude == -180.0 { 180.0 } else { *longitude }).to_radians(), latitude.to_radians());
        Self([y.cos() * x.cos(), y.cos() * x.sin(), y.sin()])
    }

    pub fn dot(self, other: Self) -> f64 {
        self.0.iter().zip(other.0).map(|(a, b)| a * b).sum()
    }

    pub fn cross(self, other: Self) -> Self {
        let (Self([a, b, c]), Self([x, y, z])) = (self, other);
        Self([b * z - c * y, c * x - a * z, a * y - b * x])
    }

    pub fn length(self) -> f64 {
        self.dot(self).sqrt()
    }

    /// Nothing for a vector without a direction.
    pub fn unit(self) -> Option<Self> {
        Some(self.length()).filter(|length| *length > 1e-100).map(|length| self * length.recip())
    }

    /// In radians.
    pub fn angle(self, other: Self) -> f64 {
        2.0 * (self - other).length().atan2((self + other).length())
    }

    /// The axis of the great circle from here to `end`. This form stays exact for places that are close.
    pub fn axis(self, end: Self) -> Option<Self> {
        (self + end).cross(end - self).unit()
    }

    /// The place nearest to this one on the shorter arc between two others.
    pub fn nearest_on(self, start: Self, end: Self) -> Self {
        let foot = start.axis(end).and_then(|axis| {
            let is_abreast = axis.cross(start).dot(self) > 0.0 && end.cross(axis).dot(self) > 0.0;
            (self - axis * axis.dot(self)).unit().filter(|_| is_abreast)
        });
        foot.unwrap_or(if (self - start).length() <= (self - end).length() { start } else { end })
    }

    pub(super) fn latitude(self) -> f64 {
        let Self([x, y, z]) = self;
        z.atan2(x.hypot(y)).to_degrees()
    }
}

impl Add for Vector {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|axis| self.0[axis] + other.0[axis]))
    }
}

impl Sub for Vector {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|axis| self.0[axis] - other.0[axis]))
    }
}

impl Mul<f64> for Vector {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self(self.0.map(|part| part * factor))
    }
}
