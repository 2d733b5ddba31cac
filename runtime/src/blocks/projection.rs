//! Multiplying by a stored matrix, with what comes with one: its scale, its bias, its rotation and its quantisation.

use std::ops::Range;

use super::Builder;
use crate::{
    Result,
    plan::{Affine, Rotation, Value},
    weights::{Matrix, Quantization, UNIT},
};

/// What a matrix is for.
#[derive(Clone, Copy)]
pub(crate) enum MatrixRole {
    Ordinary,
    /// One of `count` matrices, of which each token uses those in `chosen`.
    Expert {
        count: usize,
        chosen: Value,
    },
    /// It chooses or weighs experts.
    Router,
    /// It is the embedding, or lies between the last layer and the logits.
    Vocabulary,
}

impl MatrixRole {
    /// What a float matrix is quantised to when the user asks for `asked`.
    fn quantization(self, asked: Quantization) -> Option<Quantization> {
        match self {
            Self::Ordinary | Self::Expert { .. } => Some(asked),
            // A router is tiny and decides much.
            Self::Router => None,
            // These suffer most from four bits.
            Self::Vocabulary => Some(Quantization::Q8_0),
        }
    }

    fn matrices(self) -> usize {
        if let Self::Expert { count, .. } = self { count } else { 1 }
    }

    fn chosen_experts(self) -> Option<Value> {
        if let Self::Expert { chosen, .. } = self { Some(chosen) } else { None }
    }
}

impl Builder<'_> {
    /// Multiplies `x` by the matrix `stem`, with its scale and its bias if the checkpoint has them.
    pub fn project(&mut self, stem: &str, x: Value, rows: usize) -> Result<Value> {
        self.project_as(MatrixRole::Ordinary, stem, x, rows)
    }

    pub fn project_as(&mut self, role: MatrixRole, stem: &str, x: Value, rows: usize) -> Result<Value> {
        let [output] = self.project_parts(role, stem, x, [rows])?;
        Ok(output)
    }

    /// Projections of `x` that a file stores either under their own stems or as consecutive rows of `joined`.
    /// Each part is a stem and a number of rows.
    pub fn project_each<const N: usize>(
        &mut self,
        role: MatrixRole,
        joined: &str,
        parts: [(&str, usize); N],
        x: Value,
    ) -> Result<[Value; N]> {
        let is_stored_apart = parts.iter().all(|(stem, _)| self.has(stem));
        if self.has(joined) && !is_stored_apart {
            return self.project_parts(role, joined, x, parts.map(|(_, rows)| rows));
        }
        let mut outputs = [x; N];
        for (output, (stem, rows)) in outputs.iter_mut().zip(parts) {
            *output = self.project_as(role, stem, x, rows)?;
        }
        Ok(outputs)
    }

    /// A projection for each run of rows of the matrix `stem`.
    pub fn project_parts<const N: usize>(
        &mut self,
        role: MatrixRole,
        stem: &str,
        x: Value,
        part_rows: [usize; N],
    ) -> Result<[Value; N]> {
        self.project_runs(role, stem, x, part_rows.iter().sum(), 0, part_rows)
    }

    /// The projection by one row of a matrix of `all_rows`. A device gets no other row of it.
    #[cfg(feature = "encoders")]
    pub fn project_row(&mut self, stem: &str, x: Value, all_rows: usize, row: usize) -> Result<Value> {
        let [output] = self.project_runs(MatrixRole::Ordinary, stem, x, all_rows, row, [1])?;
        Ok(output)
    }

    /// The runs follow one another, from the row `start` of a matrix of `all_rows`.
    fn project_runs<const N: usize>(
        &mut self,
        role: MatrixRole,
        stem: &str,
        x: Value,
        all_rows: usize,
        mut start: usize,
        part_rows: [usize; N],
    ) -> Result<[Value; N]> {
        let name = self.weight_name(stem);
        let matrix = self.matrix(role, &name, all_rows, x.width)?;
        let experts = role.chosen_experts();
        let scales = self.scales(role, &name)?;
        let bias = self.optional_vector(&format!("{stem}.bias"), &[role.matrices(), all_rows])?;
        let x = self.in_basis_of(&name, x)?;

        let mut outputs = [x; N];
        for (output, rows) in outputs.iter_mut().zip(part_rows) {
            let range = start..start + rows;
            let own_rows =
                |bias: &Vec<f32>| bias.chunks(all_rows).flat_map(|all| &all[range.clone()]).copied().collect();
            let affine = Affine { scales: scales.clone(), bias: bias.as_ref().map(own_rows) };
            *output = self.graph.affine_matmul(rows_of(&matrix, range), affine, x, experts);
            start += rows;
        }
        Ok(outputs)
    }

    /// The matrix with this whole name, as a device will store it.
    pub(super) fn matrix(&mut self, role: MatrixRole, name: &str, rows: usize, width: usize) -> Result<Matrix> {
        let mut matrix = self.tensors.matrix(name, role.matrices(), rows, width)?;
        if matrix.format().is_float() && width.is_multiple_of(UNIT) {
            matrix.quantization = self.settings.quantization.and_then(|asked| role.quantization(asked));
        }
        Ok(matrix)
    }

    /// The scale of each expert, if the checkpoint has them beside the matrix with this whole name.
    pub(super) fn scales(&mut self, role: MatrixRole, name: &str) -> Result<Option<Vec<f32>>> {
        // Routers are stored unquantised, and what one has under that name is the weight of a norm.
        if let MatrixRole::Router = role {
            return Ok(None);
        }
        let stem = name.strip_suffix(".weight").unwrap_or(name);
        // It serves kernels that quantise their activations.
        self.tensors.ignore(&format!("{stem}.input_scale"));
        self.tensors.optional_vector(&format!("{stem}.scale"), &[role.matrices()])
    }

    pub(super) fn rotation(&mut self, name: &str, width: usize) -> Result<Option<Rotation>> {
        match &mut self.tensors.rotations {
            Some(rotations) => rotations.claim(name, width),
            None => Ok(None),
        }
    }

    /// `x`, rotated if the matrix `name` is.
    pub(super) fn in_basis_of(&mut self, name: &str, x: Value) -> Result<Value> {
        let Some(rotation) = self.rotation(name, x.width)? else { return Ok(x) };
        let rotated = self.rotated.entry(x.id).or_insert_with(|| self.graph.map_and_rotate(x.into(), Some(rotation)));
        Ok(*rotated)
    }
}

/// The same rows of each expert's matrix.
fn rows_of(matrix: &Matrix, rows: Range<usize>) -> Matrix {
    let experts = matrix.experts.iter().map(|(tensor, first)| (tensor.clone(), first + rows.start));
    Matrix { experts: experts.collect(), rows: rows.len(), quantization: matrix.quantization }
}
