//! Inspects each page on its way to the parquet crate's decoder.

use datafusion::parquet::column::page::{Page, PageMetadata, PageReader};
use datafusion::parquet::errors::Result;

/// `pages`, with `visit` called on each one that is read.
pub(super) fn visit_pages(
    pages: Box<dyn PageReader>,
    visit: impl FnMut(&mut Page) -> Result<()> + Send + 'static,
) -> Box<dyn PageReader> {
    Box::new(VisitedPages { pages, visit })
}

struct VisitedPages<F> {
    pages: Box<dyn PageReader>,
    visit: F,
}

impl<F: FnMut(&mut Page) -> Result<()> + Send> PageReader for VisitedPages<F> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let mut page = self.pages.get_next_page()?;
        page.as_mut().map(&mut self.visit).transpose()?;
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.pages.at_record_boundary()
    }
}

impl<F: FnMut(&mut Page) -> Result<()> + Send> Iterator for VisitedPages<F> {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
